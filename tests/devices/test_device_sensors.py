from types import SimpleNamespace

import pytest
import stand_ins

from burstport.android_bench.dumpsys import add_dumpsys
from burstport.runtime.devices import jetson, sensors
from burstport.runtime.devices.protocol import TIMING_BEGINS, TIMING_ENDS, Condition

SYSFS = """\
/sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq:729600
/sys/devices/system/cpu/cpu1/cpufreq/scaling_cur_freq:1510400
/sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq:1000000
/sys/devices/system/cpu/cpu1/cpufreq/scaling_max_freq:2000000
/sys/class/thermal/thermal_zone0/type:cpu-thermal
/sys/class/thermal/thermal_zone1/type:cv0-thermal
/sys/class/thermal/thermal_zone2/type:PMIC-Die
/sys/class/thermal/thermal_zone0/temp:47250
/sys/class/thermal/thermal_zone1/temp:-256000
/sys/class/thermal/thermal_zone2/temp:100000
/sys/class/thermal/cooling_device0/type:pwm-fan
/sys/class/thermal/cooling_device1/type:cpufreq-cpu0
/sys/class/thermal/cooling_device0/cur_state:2
/sys/class/thermal/cooling_device1/cur_state:0
/sys/class/devfreq/17000000.gpu/cur_freq:306000000
/sys/class/devfreq/17000000.gpu/max_freq:918000000
"""


def test_a_boards_sensors():
    assert sensors.parse(SYSFS) == Condition(
        temperature_c=47.25,
        throttling=False,
        clock_mhz=1510.4,
        clock_limit_mhz=1500,
        gpu_clock_mhz=306,
        gpu_clock_limit_mhz=918,
    )
    assert sensors.parse(SYSFS.replace("cur_state:0", "cur_state:3")).throttling
    assert sensors.parse("") == Condition()


def test_a_phones_sensors_are_the_current_ones():
    seen = add_dumpsys(Condition(), stand_ins.BATTERY + stand_ins.thermal_service(2, 55.5))
    assert seen == Condition(0, 55.5, "moderate", True, battery_percent=85, charging=True)
    without_service = add_dumpsys(Condition(), stand_ins.BATTERY + "Can't find service: thermalservice\n")
    assert (without_service.temperature_c, without_service.throttling) == (29.1, None)


def test_sensors_of_unknown_type_count_where_the_cpu_has_no_other():
    untyped = (
        "\tTemperature{mValue=47.4, mType=-1, mName=cputop1-thmzone\n, mStatus=0}\n"
        "\tTemperature{mValue=85.0, mType=-1, mName=soc, mStatus=0}\n"
        "\tTemperature{mValue=-5700.0, mType=-1, mName=virtual, mStatus=0}\n"
    )
    header = stand_ins.BATTERY + "Thermal Status: 0\nCurrent temperatures from HAL:\n"
    assert add_dumpsys(Condition(), header + untyped).temperature_c == 47.4
    assert add_dumpsys(Condition(), stand_ins.thermal_service(0, 38.5) + untyped).temperature_c == 38.5


@pytest.mark.parametrize(
    ("readings", "max_seconds", "last"),
    [
        ([(35, False), (30, False)], 60, 35),
        ([(None, None), (30, False)], 60, None),
        ([(70, False), (55, False), (41, False), (30, False)], 60, 41),
        ([(60, False), (52, False), (51.8, False), (30, False)], 60, 51.8),  # as cool as it gets
        ([(40, True), (40, True), (39, False), (30, False)], 60, 39),
        ([(90, True), (89, True), (88, True), (30, False)], 10, 88),
        ([(90, True), (30, False)], 0, 90),
    ],
)
def test_waiting_to_cool(monkeypatch, readings, max_seconds, last):
    monkeypatch.setattr(sensors, "time", SimpleNamespace(sleep=lambda _: None))
    conditions = (Condition(temperature_c=heat, throttling=throttling) for heat, throttling in readings)
    assert sensors.wait_to_cool(lambda: next(conditions), max_seconds, print).temperature_c == last


def test_a_lowered_clock_ceiling_is_throttling_and_a_low_power_mode_is_not():
    assert sensors.was_throttled([Condition(clock_limit_mhz=limit) for limit in (2000, 1700, 2000)])
    assert sensors.was_throttled([Condition(gpu_clock_limit_mhz=limit) for limit in (918, 612)])
    assert not sensors.was_throttled([Condition(clock_limit_mhz=900, clock_mhz=now) for now in (900, 300)])


@pytest.mark.parametrize(("line", "watts"), [(stand_ins.ORIN_NX, 8), (stand_ins.AGX_ORIN, 6), (stand_ins.THOR, 28)])
def test_energy_counts_each_supply_once_and_only_the_timed_runs(line, watts):
    building = [line.replace("00mW", "99mW")] * 9
    output = "\n".join([*building, TIMING_BEGINS, building[0], *[line] * 6, TIMING_ENDS, *building])
    energy = jetson.energy(output, SimpleNamespace(timing_began=30, timing_ended=32, runs_ms=[1] * 100))
    assert (energy.watts, energy.millijoules_per_run, energy.samples) == (watts, 20 * watts, 6)


@pytest.mark.parametrize("lines", [[stand_ins.ORIN_NX] * 3, [stand_ins.ORIN_NX.partition("VDD")[0]] * 20])
def test_too_few_samples_or_hidden_rails_give_no_energy(lines):
    reply = SimpleNamespace(timing_began=0, timing_ended=2, runs_ms=[1])
    assert jetson.energy("\n".join([TIMING_BEGINS, *lines, TIMING_ENDS]), reply) is None
