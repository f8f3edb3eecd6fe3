seeds:
  - name: countries
    description: ISO 3166 codes.
