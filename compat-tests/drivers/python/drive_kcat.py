"""Drives kcat, which cannot set a record's timestamp."""

import itertools
import json
import subprocess
from threading import Thread

from contract import Options, Record, librdkafka_consumer_settings, print_record, run


def produce(options: Options, records: list[Record]) -> None:
    # One run has one partition and one set of headers, and reads "" as either null or empty.
    runs = itertools.groupby(records, lambda r: (r.partition, r.headers, None in (r.key, r.value)))
    for (partition, headers, has_null), alike in runs:
        command = ["kcat", "-P", "-b", options.bootstrap, "-t", options.topic, "-K", "\t"]
        command += ["-p", str(partition), "-z", options.codec, *(["-Z"] if has_null else [])]
        command += [f"-H{name}={value.decode()}" for name, value in headers]
        lines = [b"%s\t%s\n" % (r.key or b"", r.value or b"") for r in alike]
        subprocess.run(command, input=b"".join(lines), check=True)


def consume(options: Options, input_open: Thread) -> None:
    command = ["kcat", "-b", options.bootstrap, "-J", "-u", "-E"]
    command += [f"-X{key}={value}" for key, value in librdkafka_consumer_settings(options).items()]
    command += ["-G", options.group, options.topic]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as kcat:

        def stop_with_input() -> None:
            input_open.join()
            kcat.terminate()

        Thread(target=stop_with_input, daemon=True).start()
        for r in map(json.loads, kcat.stdout or []):
            flat = r.get("headers", [])
            headers = zip(flat[::2], flat[1::2], strict=True)
            print_record(r["partition"], r["offset"], r["ts"], r["key"], r["payload"], headers)
    raise SystemExit(kcat.returncode)


run(produce, consume)
