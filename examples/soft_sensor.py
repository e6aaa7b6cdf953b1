"""From a historian's export and a lab's log to a live estimate."""

import elmfast

sensors, lab = elmfast.datasets.make_plant(failure=True, random_state=0)  # or your own frame and series
sensor = elmfast.SoftSensor(lab_delay="2h", bounds=(0, None))
print(backtest := sensor.backtest(sensors, lab))

sensor.fit(sensors.iloc[:-1], lab)
print(sensor.summary(), sensor.inputs_, sep="\n")
print(live := sensor.step(sensors.index[-1], sensors.iloc[-1]))
