"""Each command, with only the rights that `docs/kafka.md` lists, on a broker that enforces them."""

import re
import secrets

import pytest
from confluent_kafka import Producer, admin

from meterstream.broker.connection import Connection
from meterstream.broker.embedded import EmbeddedKafka
from tests.broker.waiting import wait_until
from tests.cli.test_streaming import meters_shown
from tests.commands import ROOT

USERS = ("worker", "producer", "operator", "reader")
KINDS = {"topic": "TOPIC", "group": "GROUP", "transactional id": "TRANSACTIONAL_ID"}


def documented_rights(page="kafka.md", topology="meterstream"):
    table = (ROOT / "docs" / page).read_text().split("### ACLs")[1].split("\n#")[0]
    for user, rights in re.findall(r"^\| (\w+) \|[^|]*`[^|]*\| (.*) \|$", table, re.M):
        for operations, kind, name in re.findall(r"([A-Z][\w, ]*) on ([a-z ]+) `(.*?)`", rights):
            for operation in operations.split(", "):
                yield admin.AclBinding(
                    admin.ResourceType[KINDS[kind]],
                    name.replace("NAME", topology).removesuffix("*"),
                    admin.ResourcePatternType["PREFIXED" if "*" in name else "LITERAL"],
                    f"User:{user}",
                    "*",
                    admin.AclOperation[re.sub(r"\B(?=[A-Z])", "_", operation).upper()],
                    admin.AclPermissionType.ALLOW,
                )


@pytest.mark.slow
def test_the_documented_rights_are_enough(shell):
    password, rights = secrets.token_hex(12), list(documented_rights())
    rights += documented_rights(topology="mapped")
    rights += documented_rights("existing-topics.md", "mapped")
    logins = " ".join(f'user_{user}="{password}"' for user in USERS)
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": f"{module} required {logins};",
    }
    with EmbeddedKafka(properties=properties, listeners={"LOGIN": "SASL_PLAINTEXT"}) as kafka:

        def logged_in(user):
            login = {"sasl_mechanism": "PLAIN", "sasl_user": user, "sasl_password": password}
            connection = Connection(kafka.listener_address("LOGIN"), sasl_plaintext=True, **login)
            shell.environment = connection.environment()
            return shell

        client = admin.AdminClient({"bootstrap.servers": kafka.address})
        for created in client.create_acls(rights).values():
            created.result(60)
        days = "".join(f"007,2025-05-0{day},{day},m3\n" for day in range(1, 6))
        shell.save("r.csv", "meter,at,index,unit\n" + days)
        worker = logged_in("worker").start("worker --partitions 1")
        wait_until(lambda: "claimed" in worker.log_tail(None) or worker.exit_status, 180)
        assert worker.exit_status is None, worker.log_tail()

        logged_in("producer").run("publish r.csv --topic readings=meterstream-readings")
        logged_in("operator").run("correct 007 void --at 2025-05-02 --by desk --why test")
        for line in ("export --out out", "verify", "explain 007 2025-05-01"):
            logged_in("operator").run(line)
        for line in ("advise", "lake ingest"):
            logged_in("reader").run(line)
        dashboard = logged_in("reader").start("dashboard --port 0 --cache cache")
        url = wait_until(lambda: re.search(r"http://\S+", dashboard.log_tail(None)), 180)[0]
        wait_until(lambda: "007" in meters_shown(url), 180)
        assert "Authoriz" in logged_in("reader").run("publish r.csv", status=1).stderr

        client.create_topics([admin.NewTopic("YOURS", 1)])["YOURS"].result(60)
        producer = Producer({"bootstrap.servers": kafka.address})
        producer.produce("YOURS", '{"id": "007", "at": "2025-05-06", "index": 6}')
        producer.flush(60)
        worker = logged_in("worker").start(
            "worker --name mapped --partitions 1 --topic readings=YOURS --column meter=id --unit m3"
        )
        wait_until(lambda: "to translate" in worker.log_tail(None) or worker.exit_status, 180)
        assert worker.exit_status is None, worker.log_tail()
        logged_in("producer").run("publish r.csv --name mapped")
        logged_in("operator").run("verify --name mapped")
        shell.close()
    assert shell.rows("out/rejected.csv", "reason") == [("voided",)]
