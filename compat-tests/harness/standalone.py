"""Runs Apache Pulsar's broker, with its bookie and its metadata store, in one process."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import peers
from .broker import Broker, http_get

OPENED = ("java.io", "java.nio", "sun.net", "jdk.internal.misc", "jdk.internal.platform")
OPENED_PACKAGES = [f"--add-opens=java.base/{it}=ALL-UNNAMED" for it in (*OPENED, "java.util.zip")]


class Standalone(Broker):
    """It has no Kafka listener. It syncs its journal before it answers, as a cluster does."""

    def __init__(self, folder: Path, jvm_options: Sequence[str] = ("-Xmx1g",)) -> None:
        super().__init__("kafka", folder, jvm_options=jvm_options, has_pulsar=True)
        self.settings = {
            "clusterName": "standalone",
            "bindAddress": self.host,
            "advertisedAddress": self.host,
            "brokerServicePort": self.pulsar_port,
            "webServicePort": self.http_port,
            "allowLoopback": "true",
            "listeningInterface": "lo",
            "managedLedgerDefaultEnsembleSize": 1,
            "managedLedgerDefaultWriteQuorum": 1,
            "managedLedgerDefaultAckQuorum": 1,
            "journalSyncData": "true",
            "diskUsageThreshold": 0.99,
            "diskUsageWarnThreshold": 0.99,
            "brokerDeleteInactiveTopicsEnabled": "false",
        }

    def launch(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.properties.write_text("".join(f"{key}={it}\n" for key, it in self.settings.items()))
        command = [peers.program("java"), *self.jvm_options, *OPENED_PACKAGES]
        command += ["-Dio.netty.tryReflectionSetAccessible=true"]
        command += ["-cp", str(peers.peer("pulsar-broker") / "*")]
        command += ["org.apache.pulsar.PulsarStandaloneStarter", "--config", str(self.properties)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "-nfw", "-nss"], cwd=self.folder, stdout=log, stderr=log
            )

    def _serves(self) -> bool:
        assert self.process and self.process.poll() is None, self.log_tail()
        try:
            return "public/default" in http_get(
                f"http://{self.host}:{self.http_port}/admin/v2/namespaces/public"
            )
        except OSError:
            return False
