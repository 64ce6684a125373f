# MySQL or MariaDB, with a separate database for the registry.
registry:
  type: jdbc
  namespace: demo
  hikari-config:
    jdbc-url: jdbc:mysql://${DB_ADDRESS:localhost:3306}/${DB_NAME:rollkeep}
    username: ${DB_USER:rollkeep}
    password: ${DB_PASSWORD}
