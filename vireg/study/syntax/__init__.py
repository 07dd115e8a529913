"""What users type: YAML, formulas and single values. `data` and `config` build their sections from these."""
