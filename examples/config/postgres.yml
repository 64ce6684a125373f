# The registry shares the application's database. The keys are those of a Spring Boot application.
spring:
  datasource:
    url: jdbc:postgresql://${DB_ADDRESS:localhost:5432}/${DB_NAME:rollkeep}
    username: ${DB_USER:rollkeep}
    password: ${DB_PASSWORD}

registry:
  type: jdbc
  namespace: demo
