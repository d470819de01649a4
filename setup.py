from pathlib import Path

from setuptools import find_packages, setup

# Mapped under one name, so that an install cannot shadow a user's own `records` or `pipelines`.
FOLDERS = {"fedtf": "fedtf", "fedtf.records": "records", "fedtf.pipelines": "pipelines"}

setup(
    name="fedtf",
    version="0.19.0",
    description="The data layer for federated and decentralised learning in TensorFlow",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    package_dir=FOLDERS,
    packages=[
        name
        for package, folder in FOLDERS.items()
        for name in (package, *(f"{package}.{inner}" for inner in find_packages(folder)))
    ],
    package_data={"fedtf": ["py.typed", "*.pyi"], "fedtf.pipelines.sources": ["*.json"]},
    entry_points={"console_scripts": ["fedtf = fedtf.cli.main:main"]},
    install_requires=[
        "apache-beam>=2.79",
        "charset-normalizer>=3.4",
        "cityhash>=0.4.11",
        "filelock>=3.25",
        "fsspec>=2025.10",
        "google-crc32c>=1.7",
        "h5py>=3.11",
        "huggingface-hub>=1.0",
        "humanfriendly>=10",
        "imagecodecs>=2025.3",
        "importlib-resources",  # tensorflow-datasets needs it and does not declare it.
        "indexed-bzip2>=1.7",
        "isal>=1.7",
        "keras>=3.16",
        "lazy-loader>=0.4",
        "matplotlib>=3.9",
        "numpy>=2.1",
        "pillow>=11",
        "protobuf>=5",
        "pyarrow>=20",
        "safetensors>=0.5",
        "scikit-learn>=1.6",
        "scipy>=1.15",
        "tensorflow>=2.22",
        "tensorflow-datasets>=4.9.10",
        "tqdm>=4.66",
        "universal-pathlib>=0.3",
    ],
    extras_require={
        "dask": ["apache-beam[dask]"],
        "gcp": ["apache-beam[gcp]", "gcsfs", "wheel"],
        "gpu": ["tensorflow[and-cuda]"],
        "dev": [
            "build",
            "gcp-storage-emulator",
            "hypothesis",
            "jax",
            "mypy",
            "networkx",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn>=1.10",
            "setuptools>=69",
        ],
    },
)
