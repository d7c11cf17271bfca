CREATE TABLE orders (note text NOT NULL);
