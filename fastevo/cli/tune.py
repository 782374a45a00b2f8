"""Search an SVM's C and gamma under cross-validation."""

import argparse

from fastevo.cli.options import add_data_options, add_estimator_options
from fastevo.cli.output import add_output_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    add_estimator_options(parser, ("SVC", "SVR"), leave_out=("C", "gamma", "epsilon", "nu"))
    add_output_options(parser, "the score over C and gamma")


def run(arguments: argparse.Namespace) -> None:
    raise NotImplementedError
