export const HELP = `holdfast: pipes that outlive their connections

Usage:
  holdfast listen <url>...     Wait for one client, then pipe stdin and stdout to it
  holdfast connect <url>...    Pipe stdin and stdout to a listener, trying each URL in turn
  holdfast call <url> <method> [json]
                               Call a method, and print its result as a line of JSON
  holdfast demo                Stream through a link that keeps being cut, and check the result
  holdfast demo server [url]   Run an echo server, with a live page for a browser
  holdfast demo client [url]   Send lines to the echo server
  holdfast inspect <store>     List the sessions in a SQLite file, or at a postgres:// or valkey:// URL

URLs:
  host:port  tcp://host:port  tls://host:port  unix:///path  ws://host:port/path  wss://...
  Port 0 listens on a free port. The demo server and client default to 127.0.0.1:7400.

Options:
  --resume-timeout <seconds>   How long an outage may last, or "never" (default 300)
  --heartbeat <seconds>        A link silent for three of these is redialled (default 5)
  --wait                       Client: keep dialling until the server is up
  --ca <file>                  Client, inspect: trust this PEM authority (repeatable)
  --cert <file> --key <file>   Server: PEM certificate and key for tls:// and wss://
  --origin <origin>            Server: also accept browser pages from here (repeatable)
  --store <file>               demo server, demo client: keep sessions through restarts
  --stream                     call: the method streams; print a line for each item
  --json                       inspect: print JSON
  --schema <name>              inspect: the schema in Postgres (default holdfast)
  --prefix <text>              inspect: what the Valkey keys start with (default holdfast:)
  --cluster                    inspect: the URL is a node of a Valkey Cluster
  --sentinel <name>            inspect: the URL is a Sentinel of the primary of this name
  -q, --quiet                  listen, connect: print nothing but errors on stderr
  -h, --help                   Show this text
  -V, --version                Show the version

Environment:
  HOLDFAST_TOKEN               A server requires this token, and a client presents it

Exit codes:
  0 all delivered, 1 lost session, failed call or I/O error, 2 bad usage,
  3 cannot connect or listen

Example:
  holdfast listen 0.0.0.0:7000 > backup.tar
  holdfast connect server.example.com:7000 < backup.tar`;
