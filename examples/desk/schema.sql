create schema if not exists desk;

create table if not exists desk.tickets (
  id serial primary key,
  customer text not null,
  subject text not null,
  last text not null default '',
  "isOpen" boolean not null default true,
  at timestamptz not null default now()
);

create table if not exists desk.replies (
  id text not null,
  ticket integer not null references desk.tickets,
  author text not null,
  text text not null,
  at timestamptz not null default clock_timestamp()
);
create index if not exists replies_by_ticket on desk.replies (ticket, at);

-- Sample tickets, for a desk that has none.
with samples as (
  insert into desk.tickets (customer, subject, last, at)
  select * from (values
    ('Corner Bakery', 'Receipts print blank',
      'Since this morning the till prints blank receipts. The paper is new.',
      now() - interval '4 minutes'),
    ('Harbour Books', 'Charged twice in March',
      'Our statement shows two payments for March. Could you refund one?',
      now() - interval '52 minutes'),
    ('Hill Street Cycles', 'Exporting our customer list',
      'Is there a way to get our customers as a spreadsheet?',
      now() - interval '26 hours')
  ) as rows
  where not exists (select from desk.tickets)
  returning *
)
insert into desk.replies select 'sample', id, customer, last, at from samples;
