# Spack's modules exist only inside Spack.
# mypy: ignore-errors

from pathlib import Path

from spack.package import Executable, depends_on, license, run_after, variant, version
from spack_repo.builtin.build_systems.cargo import CargoPackage

MANUALS = {
    "man/man1/ktune-slurm.1": ["man"],
    "bash-completion/completions/ktune-slurm": ["completions", "bash"],
    "zsh/site-functions/_ktune-slurm": ["completions", "zsh"],
    "fish/vendor_completions.d/ktune-slurm.fish": ["completions", "fish"],
}


class KtuneSlurm(CargoPackage):
    """Tunes GPU kernels and runs batches of GPU jobs on Slurm clusters."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("Apache-2.0")

    version("main", branch="main")

    variant("cuda", default=False, description="Bring NVRTC, which compiles CUDA kernels")

    depends_on("c", type="build")
    depends_on("rust@1.89:", type="build")
    depends_on("cuda@12:", type="run", when="+cuda")

    @property
    def build_args(self):
        return ["--locked"]

    @run_after("install")
    def install_manuals(self):
        program = Executable(self.prefix.bin.join("ktune-slurm"))
        for name, arguments in MANUALS.items():
            path = Path(self.prefix.share, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(program(*arguments, output=str))
