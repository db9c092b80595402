"""Which of the machine's variables reach an agent."""

from sortie_engine.child_env import MACHINE, select


def test_a_nix_shells_toolchain_is_kept_but_not_its_secrets():
    names = "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS", "NIX_CC_WRAPPER_TARGET_HOST_x86_64", "CC"
    toolchain = dict.fromkeys((*names, "PKG_CONFIG_PATH", "LD_LIBRARY_PATH"), "/nix/store/a")
    secrets = {"NIX_CONFIG": "access-tokens = github.com=x", "NIX_SECRET_KEY_FILE": "/key"}
    assert select(toolchain | secrets, MACHINE) == toolchain


def test_no_library_is_looked_for_in_the_working_folder():
    selected = select({"LD_LIBRARY_PATH": ":/a:.:lib;/b:"}, MACHINE)
    assert selected == {"LD_LIBRARY_PATH": "/a:/b"}
