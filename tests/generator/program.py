"""Makes every random choice for one seed."""

import pprint
import random
from dataclasses import dataclass

from generator.features import Producer
from generator.layout import Layout, generate_layout
from generator.options import Options, generate_options
from generator.sources import Sources, generate_sources

# Compiling takes longer than linking, so this many consecutive seeds link the same sources in different ways.
SEEDS_PER_SOURCES = 5

# The sets of sources take their producers from this list in turn. The slow compilers come up less often.
PRODUCERS = (
    (Producer.OPENMP_CPU,),
    (Producer.HIP,),
    (Producer.NVCC,),
    (Producer.CUDA,),
    (Producer.HIP, Producer.OPENMP_CPU),
    (Producer.OPENMP_CPU,),
    (Producer.OPENMP_AMD,),
    (Producer.HIP,),
    (Producer.NVCC, Producer.NVCC),
    (Producer.OPENMP_CPU,),
    (Producer.HIP,),
    (Producer.CUDA, Producer.HIP),
    (Producer.OPENMP_CPU,),
    (Producer.HIP,),
    (Producer.NVCC, Producer.CUDA),
    (Producer.OPENMP_CPU, Producer.OPENMP_CPU),
    (Producer.HIP,),
    (Producer.CUDA,),
    (Producer.OPENMP_CPU,),
    (Producer.HIP,),
)
CUDA_VERSIONS = ("13.0", "12", "13.5")


@dataclass
class Program:
    seed: int
    # Programs with the same number have the same sources.
    sources_number: int
    cuda_version: str
    sources: Sources
    layout: Layout
    options: Options

    def __str__(self):
        return pprint.pformat(self, width=160)


def generate_program(seed):
    """Return the program of that seed."""
    number = seed // SEEDS_PER_SOURCES
    turn, position = divmod(number, len(PRODUCERS))
    producers = PRODUCERS[position]
    sources = generate_sources(random.Random(f"sources {number}"), producers)

    cuda_version = CUDA_VERSIONS[0]
    if set(producers) == {Producer.NVCC}:
        cuda_version = CUDA_VERSIONS[turn % len(CUDA_VERSIONS)]

    chance = random.Random(f"link {seed}")
    layout = generate_layout(chance, sources)
    return Program(seed, number, cuda_version, sources, layout, generate_options(chance, sources, layout))
