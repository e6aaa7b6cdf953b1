"""Serve a saved soft sensor over OPC UA. It needs `pip install asyncua`.

    python opc_ua_service.py opc.tcp://plant-server:4840 sensor.npz --every 60

Fit the sensor on times that have a zone, as OPC UA's do, and step about as often as its rows came. Each of its columns
is a node of that name. The lab's node keeps a history, in which each result bears the time of its sample. For a server
that wants a certificate or a password, call `client.set_security_string` or `client.set_user` before connecting.
"""

import argparse
import asyncio
import logging
import time
from datetime import timedelta

from asyncua import Client, ua

import elmfast

NODE = "ns=2;s={}"  # the address of a tag
LAB = "lab"
OUTPUT = "soft.{}"  # for estimate, lower, upper, status, needs_refit, and a time that shows whether they are fresh
LOOK_BACK = timedelta(days=1)  # for results. It must be longer than the lab's delay, and than an outage
SECONDS_BETWEEN_SAVES = 600

log = logging.getLogger("soft sensor")


def value_of(reading):
    """None, which is a gap, unless the server vouches for it."""
    return reading.Value.Value if reading.StatusCode.is_good() else None


async def take_results(client, sensor, now):
    """A result that is added again changes nothing. So those that an outage or a restart has lost simply come again."""
    history = await client.get_node(NODE.format(LAB)).read_raw_history(now - LOOK_BACK, now, return_bounds=False)
    for sampled_at, value in {each.SourceTimestamp: value_of(each) for each in history}.items():
        try:
            sensor.add_lab(sampled_at, value)
        except ValueError as error:
            log.warning("A lab result is left out: %s", error)


async def serve_one_row(client, sensor, clock):
    tags = [*sensor.feature_names_in_, *filter(None, [sensor.running, sensor.batch])]
    nodes = [client.get_node(clock), *(client.get_node(NODE.format(tag)) for tag in tags)]
    now, *readings = map(value_of, await client.read_attributes(nodes))
    if now is None:
        raise ValueError(f"The server's clock, {clock}, cannot be read.")
    await take_results(client, sensor, now)
    found = sensor.step(now, dict(zip(tags, readings, strict=True)))
    outputs = {name: getattr(found, name) for name in ("estimate", "lower", "upper", "status")}
    outputs |= {"needs_refit": sensor.health().needs_refit, "time": now}
    await client.write_values([client.get_node(NODE.format(OUTPUT.format(name))) for name in outputs], outputs.values())


async def serve(url, path, every, clock):
    sensor, saved_at = elmfast.load(path), time.monotonic()
    try:
        while True:
            try:
                async with Client(url) as client:
                    while True:
                        await serve_one_row(client, sensor, clock)
                        if time.monotonic() > saved_at + SECONDS_BETWEEN_SAVES:
                            saved_at = time.monotonic()
                            elmfast.save(sensor, path)  # a crash leaves the old file or the new one
                        await asyncio.sleep(every)
            except (OSError, ua.UaError, ValueError) as error:
                log.warning("Trying again in %g s after %r", every, error)
                await asyncio.sleep(every)
    finally:
        elmfast.save(sensor, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a saved soft sensor over OPC UA.")
    parser.add_argument("url")
    parser.add_argument("path", help="the sensor's file, which is kept up to date")
    parser.add_argument("--every", type=float, default=60, help="seconds between rows")
    parser.add_argument("--clock", default="i=2258", help="the node that tells the time; by default the server's own")
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    asyncio.run(serve(**vars(parser.parse_args())))
