"""Log Z by closed form, enumeration or quadrature."""
