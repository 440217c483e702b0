"""`rtcore keys`: makes this host's key pair."""

from argparse import Namespace

from rtcore.link.keys import make_keys


def main(args: Namespace) -> int:
    public = make_keys(args.folder, args.role)
    other = "each robot PC" if args.role == "server" else "the policy host"
    print(f"Copy {public} to the key folder of {other}, and set policy.keys on both.")
    return 0
