import subprocess
import sys

from ovd.installer.site_packages import install_distribution


def test_install_distribution_is_listed_and_removed_by_pip(tmp_path):
    def run_python(*arguments):
        return subprocess.check_output([tmp_path / "venv/bin/python", *arguments], text=True)

    def run_pip(*arguments):
        command = [sys.executable, "-m", "pip", "--python", tmp_path / "venv", "--disable-pip-version-check"]
        return subprocess.check_output([*command, *arguments], text=True)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site_directory] = tmp_path.glob("venv/lib/python*/site-packages")
    package_directory = tmp_path / "toy_package"
    (package_directory / "data").mkdir(parents=True)
    (package_directory / "__init__.py").write_text("VALUE = 7")
    (package_directory / "data/a,b.txt").write_text("RECORD must quote this name")
    license_path = tmp_path / "LICENSE"
    license_path.write_text("license text")

    install_distribution(package_directory, site_directory, version="1.0+ovd", summary="Toy", license_path=license_path)

    assert run_python("-c", "import toy_package; print(toy_package.VALUE)") == "7\n"
    assert "toy-package==1.0+ovd" in run_pip("list", "--format=freeze")
    run_pip("uninstall", "--yes", "toy-package")
    assert list(site_directory.iterdir()) == []
