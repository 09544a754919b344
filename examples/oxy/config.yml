# An invented bakery. The figures in data/ are model-written.
defaults:
  database: bakery

databases:
  - name: bakery
    type: duckdb
    dataset: data/

models:
  - name: small
    vendor: openai
    model_ref: gpt-4o-mini
    key_var: OPENAI_API_KEY
