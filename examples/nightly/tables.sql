create table if not exists tickets (id bigint primary key, text text not null);
create table if not exists topics (id bigint primary key, text text, topic text, urgent boolean);
