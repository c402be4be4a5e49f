package postern;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;

/** Camunda 7's REST API, configured by its Spring Boot starter. */
@EnableAutoConfiguration
public class Camunda {
    public static void main(String[] args) {
        SpringApplication.run(Camunda.class, args);
    }
}
