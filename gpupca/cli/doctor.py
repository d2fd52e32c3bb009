"""`gpupca doctor`."""

import click

from gpupca.cli.display import echo, print_json
from gpupca.cli.options import json_option
from gpupca.errors import DeviceError


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show versions, BLAS and GPUs, try a tiny fit on each device, and say how to fix faults."""
    from gpupca.doctor import check_up

    checkup = check_up()
    if as_json:
        print_json(checkup._asdict() | {"trials": [trial._asdict() for trial in checkup.trials]})
    else:
        for name, text in [*checkup.versions.items(), *(("BLAS", blas) for blas in checkup.blas)]:
            echo(f"{name:<20}{text}")
        echo()
        for trial in checkup.trials:
            outcome = trial.fault or f"ok, error {trial.error:.0e} in {trial.seconds:.2g} s"
            echo(f"{trial.device:<8}{trial.hardware}{': ' * bool(trial.hardware)}{outcome}")
            if trial.fix:
                echo(f"{'':<8}{trial.fix}")
    if not checkup.healthy:
        broken = ", ".join(trial.device for trial in checkup.trials if trial.fault)
        raise DeviceError(f"These devices do not work: {broken}.")
