from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from tunnel_slam.cli.terminal import bars
from tunnel_slam.errors import InputError

LONGEST_DRIVE = 3600.0  # seconds; about 300 GB


def simulate(
    out: Annotated[Path, Option(help="The new bag's folder. It takes 80 MB a second of driving.")],
    seed: Annotated[int, Option(min=0, max=999_999, help="Chooses the tunnel and the robot.")] = 1,
    length: Annotated[float, Option(min=1, max=5000, help="Metres.")] = 40.0,
    speed: Annotated[float, Option(min=0.1, max=30, help="Metres a second.")] = 1.2,
    any_tunnel: Annotated[
        bool, Option("--any-tunnel", help="Not only straight road tunnels.")
    ] = False,
    stops: Annotated[int, Option(min=0, max=100)] = 0,
    moving_start: Annotated[bool, Option("--moving-start")] = False,
    person: Annotated[bool, Option("--person", help="A person keeps pace with the robot.")] = False,
    stains: Annotated[bool, Option(help="Stains that the laser and the camera see.")] = True,
    fixtures: Annotated[bool, Option(help="Lamps, blocks and signs.")] = True,
    wheels: Annotated[bool, Option("--wheels", help="Also record wheel odometry.")] = False,
    second_visit: Annotated[
        bool,
        Option(
            "--second-visit",
            help="Another robot, keeping right, drives half of the same tunnel from its middle.",
        ),
    ] = False,
    against: Annotated[
        bool, Option("--against", help="The second visit drives towards the first one's start.")
    ] = False,
    bulges: Annotated[
        list[float] | None,
        Option("--bulge", metavar="CHAINAGE", help="A 3 cm bulge on the left; may be repeated."),
    ] = None,
    scenario: Annotated[
        str | None,
        Option(
            help="A drive of the scenario benchmark, by name. It takes only --seed and --wheels."
        ),
    ] = None,
) -> None:
    """Record a simulated drive as a ROS 2 bag, with a total station's track."""
    from tunnel_slam.simulation.drive import Drive
    from tunnel_slam.simulation.motion import DriveSpec
    from tunnel_slam.simulation.scenarios import SCENARIOS
    from tunnel_slam.simulation.tunnel import Bulge, coripe_like, random_tunnel

    if not 0.5 <= length / speed <= LONGEST_DRIVE:
        raise InputError(
            f"the drive must last from 0.5 to {LONGEST_DRIVE:.0f} s, not {length / speed:.1f}"
        )
    if against and not second_visit:
        raise InputError("--against goes with --second-visit")
    if not all(0 <= at <= length for at in bulges or ()):
        raise InputError(f"a bulge's chainage must be from 0 to {length:g} m")
    tunnel = (random_tunnel if any_tunnel else coripe_like)(seed)
    tunnel = tunnel if stains else replace(tunnel, laser_stains=0.0, visible_stains=0.0)
    tunnel = tunnel if fixtures else replace(tunnel, fixtures=(), rib_spacing=None)
    if scenario is None:
        motion = DriveSpec(length, speed, moving_start, stops)
        tunnel = replace(
            tunnel, length=length, bulges=tuple(Bulge(at, 0.75) for at in bulges or ())
        )
        if second_visit:
            motion = replace(
                motion, length=length / 2, visit=1, start=length / 2, against=against, lane=-0.8
            )
        drive = Drive(tunnel, motion, "person" if person else None, wheels=wheels)
    elif named := SCENARIOS.get(scenario.lower()):
        drive = named(seed).drive(seed, wheels=wheels)
    else:
        raise InputError(f"there is no scenario '{scenario}'; choose from {', '.join(SCENARIOS)}")
    with bars("simulating") as (progress,):
        drive.record(out, progress)
    print(f"wrote {out}; its station's clock is {drive.station.clock_offset:+.3f} s late")
