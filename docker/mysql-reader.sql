CREATE USER shop_reader IDENTIFIED BY 'demo-reader';
GRANT SELECT, SHOW VIEW ON shop.* TO shop_reader;
