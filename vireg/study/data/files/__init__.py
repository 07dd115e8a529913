"""Files as tables and arrays. Nothing here knows what a column means.

text → layout ─┬→ tables
formats ───────┘            workbooks, Parquet and PLINK's .bed
arrayfiles                  .npy and .npz
matrices                    a matrix from any of these
"""
