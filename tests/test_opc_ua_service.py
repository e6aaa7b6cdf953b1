"""The example that serves a sensor, against a real OPC UA server on loopback."""

import asyncio
import importlib.util
import socket
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from asyncua import Server, ua
from plant import LAB, SENSORS, START, fit

import elmfast

spec = importlib.util.spec_from_file_location("service", Path(__file__).parents[1] / "examples" / "opc_ua_service.py")
service = importlib.util.module_from_spec(spec)
spec.loader.exec_module(service)

ROWS, RESULTS = SENSORS.assign(on=True).tz_localize("UTC"), LAB.tz_localize("UTC")
BEGIN = START.tz_localize("UTC")


class ServedPlant:
    """It shows one row at a time, and waits until the service has answered it."""

    async def start(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.url = f"opc.tcp://127.0.0.1:{probe.getsockname()[1]}"
        self.server = Server()
        await self.server.init()
        self.server.set_endpoint(self.url)
        self.server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        await self.server.register_namespace("plant")
        outputs = {"estimate": 0.0, "lower": 0.0, "upper": 0.0, "status": "", "needs_refit": False, "time": BEGIN}
        first = ROWS.loc[[BEGIN]].to_dict("records")[0] | {"clock": BEGIN.to_pydatetime(), "lab": 0.0}
        self.nodes = {}
        for name, value in (first | {f"soft.{name}": value for name, value in outputs.items()}).items():
            value = value.to_pydatetime() if isinstance(value, pd.Timestamp) else value
            self.nodes[name] = await self.server.nodes.objects.add_variable(f"ns=2;s={name}", f"2:{name}", value)
            await self.nodes[name].set_writable()
        await self.server.start()
        await self.server.historize_node_data_change(self.nodes["lab"], period=None)

    async def report(self, sampled_at, value):
        result = ua.DataValue(ua.Variant(float(value)), SourceTimestamp=sampled_at.to_pydatetime())
        await self.nodes["lab"].write_value(result)
        async with asyncio.timeout(60):
            while not await self.nodes["lab"].read_raw_history(result.SourceTimestamp, result.SourceTimestamp):
                await asyncio.sleep(0.005)

    async def show(self, time, readings):
        for name, value in (readings | {"clock": time.to_pydatetime()}).items():
            is_bad = value is None
            status = ua.StatusCode(ua.StatusCodes.BadSensorFailure if is_bad else ua.StatusCodes.Good)
            await self.nodes[name].write_value(ua.DataValue(ua.Variant(-1.0 if is_bad else value), StatusCode=status))

    async def answer(self, time):
        async with asyncio.timeout(60):
            while await self.nodes["soft.time"].read_value() != time:
                await asyncio.sleep(0.005)
        return [await self.nodes[f"soft.{name}"].read_value() for name in ("estimate", "upper", "status")]


async def stop(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def run_plant(path, twin):
    plant, statuses = ServedPlant(), set()
    await plant.start()

    def start_service():
        return asyncio.create_task(service.serve(plant.url, path, 0.01, "ns=2;s=clock"))

    task, due = start_service(), list(RESULTS[BEGIN:].items())
    try:
        for number, (time, readings) in enumerate(ROWS[ROWS.index > BEGIN][:60].to_dict("index").items()):
            readings |= {"on": not 20 <= number < 23} | ({"tray 12": None} if 30 <= number < 35 else {})
            if number == 15:  # the connection is lost, and for a while there is no server
                await plant.server.bserver.stop()
                await asyncio.sleep(0.2)
            if number == 40:  # a restart
                await stop(task)
            while due[0][0] + pd.Timedelta("1h") <= time:
                await plant.report(*due[0])
                twin.add_lab(*due.pop(0))
            await plant.show(time, readings)
            if number == 15:
                await plant.server.bserver.start()
            if number == 40:
                task = start_service()
            expected, (estimate, upper, status) = twin.step(time, readings), await plant.answer(time)
            np.testing.assert_allclose([estimate, upper], [expected.estimate, expected.upper], rtol=1e-9)
            assert status == expected.status
            statuses.add(status)
        # It has saved while it ran, and not only when it stopped.
        assert elmfast.load(path).health().lab_age < pd.Timedelta("5h")
    finally:
        await stop(task)
        await plant.server.stop()
    return statuses


def test_it_answers_as_step_does_through_a_lost_connection_and_a_restart(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(service, "SECONDS_BETWEEN_SAVES", 0.2)
    sensor = fit(ROWS, RESULTS, BEGIN, running="on")
    elmfast.save(sensor, path := tmp_path / "sensor.npz")
    assert asyncio.run(run_plant(path, sensor)) == {"good", "degraded", "down"}
    assert "Trying again" in caplog.text
    assert elmfast.load(path).health().rmse == pytest.approx(sensor.health().rmse)
