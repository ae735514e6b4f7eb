import shutil
from pathlib import Path

import pytest

from tests.rehearsal.driver import answers_for, build_driver, libraries_of, on_the_driver
from tests.support import write_files
from tests.user import User
from tfmatrix._core.cells import Cell


class Project:
    def __init__(self, user, name, matrix):
        self.user = user
        self.root = user.home / name
        write_files(self.root, {"matrix.yaml": matrix})
        shutil.copytree(Path(__file__).with_name("programs"), self.root, dirs_exist_ok=True)

    def make(self, *options):
        self.about = self.user.env(self.root, *options)
        self.cell = Cell.from_id(self.about["id"])
        self.python = self.about["python"]
        self.checks = {check["name"]: check for check in self.about["checks"]}
        return self

    def run(self, *command, **options):
        return self.user.run(self.root, *command, **options)

    def on_the_driver(self, capability):
        """The variables with which its programs get a GPU that says yes to every call."""
        folder = Path(self.about["path"])
        driver = self.root / "driver"
        if not driver.exists():
            site = next((folder / "bridge" if self.cell.has_server else folder).glob("lib/python3.*/site-packages"))
            build_driver(driver, answers_for(site), libraries_of(self.cell))
        variables = on_the_driver(driver, self.cell, capability)
        return variables | {"LD_LIBRARY_PATH": f"{driver}:{folder}/cuda/lib64"}


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("bridge"))
    yield lambda name, matrix: Project(user, name, matrix)
    shutil.rmtree(user.home)
