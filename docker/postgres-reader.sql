CREATE ROLE shop_reader LOGIN PASSWORD 'demo-reader' IN ROLE pg_read_all_data;
