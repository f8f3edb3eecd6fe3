snapshots:
  - name: customers_snapshot
    description: Every past state of a customer.
