"""Draw the soft sensor's trend: `python docs/soft_sensor_figure.py`."""

from pathlib import Path

import elmfast

sensors, lab = elmfast.datasets.make_plant(failure=True, random_state=0)
figure = elmfast.SoftSensor(lab_delay="2h").backtest(sensors, lab).plot().figure
figure.savefig(Path(__file__).with_name("soft-sensor.png"), dpi=110)
