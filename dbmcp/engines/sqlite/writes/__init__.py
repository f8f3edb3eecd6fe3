"""Write transactions (`transaction`), and the count of every row that they change (`change_counter`)."""
