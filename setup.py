from pathlib import Path

from setuptools import find_packages, setup

SHARE = "share/tunnel_slam"

setup(
    name="tunnel_slam",
    version="0.6.0",
    description="LiDAR SLAM that holds the distance along smooth tunnels",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["tunnel_slam", "tunnel_slam.*"]),
    package_data={
        "tunnel_slam.registration": ["weights/*.safetensors"],
        "tunnel_slam.evaluation": ["report.html"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/tunnel_slam"]),
        (SHARE, ["package.xml"]),
        *(
            (f"{SHARE}/{folder}", sorted(str(path) for path in Path(folder).glob("*.*")))
            for folder in ("launch", "config", "rviz")
        ),
    ],
    install_requires=[
        "gtsam>=4.3",
        "laspy[lazrs]>=2.5",
        "lz4>=4",
        "natsort>=8",
        "numba>=0.60",
        "numpy>=1.26",
        "open3d-cpu>=0.19; platform_system == 'Linux' and platform_machine == 'x86_64'",
        "open3d>=0.18; platform_system != 'Linux' or platform_machine != 'x86_64'",
        "opencv-python-headless>=4.9",
        "pillow>=10",
        "plotly>=5.20",
        "pydantic>=2.5",
        "pykdtree>=1.3.12",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.11",
        "threadpoolctl>=3.2",
        "torch>=2.4",
        "typer>=0.15",
        "zstandard>=0.22",
    ],
    extras_require={
        "test": [
            "evo",
            "hypothesis",
            "mcap",
            "mypy",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
        ]
    },
    entry_points={
        "console_scripts": [
            "tunnel-slam = tunnel_slam.cli.main:main",
            "slam_node = tunnel_slam.ros.main:main",
        ]
    },
    zip_safe=False,
)
