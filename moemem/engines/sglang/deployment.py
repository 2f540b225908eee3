"""A deployment of SGLang: one release, with its flags, on one kind of GPU."""

from dataclasses import dataclass, replace

from moemem.engines import Change, Deployment
from moemem.engines.sglang.flags.catalog import GRAMMAR, has_flag
from moemem.engines.sglang.flags.options import ServerArgs, parse_flags
from moemem.engines.sglang.flags.syntax import layout_options, words_of
from moemem.engines.sglang.releases import NEWEST, Quirk, Rules, find_version, quirks_of, rules_of
from moemem.engines.versions import Version
from moemem.hardware import Gpu
from moemem.launch import UNPINNED, Launch
from moemem.model.description import Model
from moemem.model.speculation import Speculation
from moemem.results.words import HEAD_ADDRESS
from moemem.weights.layout import Layout

_METHODS = {"STANDALONE": "draft_model", "NEXTN": "eagle", "UNO": "ngram"}  # the others are alike
# The draft tokens that each method verifies at once, unless told (arg_groups/speculative_hook.py).
_DRAFT_TOKENS = {"NGRAM": 12, "DFLASH": 16, "DSPARK": 8, "DFLY": 8}
_USUAL_DRAFT_TOKENS = 4
_INIT_PORT = 20000  # any free one will do


@dataclass(frozen=True)
class SglangDeployment(Deployment):
    release: Version
    args: ServerArgs

    @property
    def rules(self) -> Rules:
        return rules_of(self.release)

    def quirks(self, model: Model) -> frozenset[Quirk]:
        return quirks_of(model.architecture, self.release)

    def layout_options(self, layout: Layout) -> dict[str, int]:
        is_old = self.args.enable_dp_attention or not has_flag("attn-dp-size", self.release)
        return layout_options(layout, old_spelling=is_old)

    def layout_flags(self, layout: Layout) -> list[str]:
        return words_of(self.layout_options(layout))

    def layout_change(self, layout: Layout) -> Change:
        """The flags' own values are compared, since a refused layout does not show them all."""
        wanted = self.layout_options(layout) | {"nnodes": 1}
        differing = {
            flag: value
            for flag, value in wanted.items()
            if value != getattr(self.args, flag.replace("-", "_"))
        }
        return Change(str(layout), tuple(words_of(differing)))

    def stated_layout(self) -> dict[str, int]:
        usual = Layout()._asdict()
        fields = self.layout._asdict().items() if self.layout.gpus > 1 else ()
        stated = {name: size for name, size in fields if size != usual[name]}
        return stated | ({"pp": self.layout.pp} if self._states("pp-size") else {})

    def node_launches(self, nodes: int) -> list[Launch]:
        if nodes == 1:
            return [self.launch]
        address = {"dist-init-addr": f"{HEAD_ADDRESS}:{_INIT_PORT}"}
        head = {} if self._states("dist-init-addr") else address
        own = ({"nnodes": nodes, "node-rank": rank, **head} for rank in range(nodes))
        return [self.launch._replace(flags=(*self.launch.flags, *words_of(each))) for each in own]

    def _states(self, flag: str) -> bool:
        return any(argument.name == flag for argument in GRAMMAR.split_arguments(self.launch.flags))


def deploy(launch: Launch, gpu: Gpu) -> SglangDeployment:
    release = find_version(None if launch.version in UNPINNED else launch.version)
    args = parse_flags(launch.flags, launch.variables, release)
    if launch.accepted_flags:
        taken = parse_flags(launch.accepted_flags, {}, release).missing
        args = replace(args, missing={k: why for k, why in args.missing.items() if k not in taken})
    layout, warnings = layout_of(args), [why for _, why in args.missing.values()]
    if release > NEWEST:
        warnings.append(
            f"SGLang {release} is newer than moemem knows, so the rules of {NEWEST} are used."
        )
    return SglangDeployment(
        launch=launch,
        gpu=gpu,
        version=str(release),
        layout=layout,
        nodes=args.nnodes,
        local_gpus=0 if args.use_ray else layout.gpus // args.nnodes,
        revision=args.revision,
        hf_overrides=args.json_model_override_args or {},
        speculation=_speculation(args, launch.model),
        unsized=tuple(args.unsized),
        warnings=tuple(warnings),
        quantization=args.quantization,
        release=release,
        args=args,
    )


def attention_replicas(args: ServerArgs) -> int:
    return args.dp_size if args.enable_dp_attention and args.dp_size > 1 else args.attn_dp_size


def layout_of(args: ServerArgs) -> Layout:
    """Attention DP that does not divide the group is refused later, and left out here."""
    group, replicas = args.tp_size, attention_replicas(args)
    copies = 1 if args.enable_dp_attention else args.dp_size
    replicas = 1 if group % replicas else replicas
    ep = group if args.moe_a2a_backend else args.ep_size
    ep = 1 if group % ep else ep
    return Layout(group // replicas, replicas * copies, args.pp_size, ep > 1, group, ep)


def _speculation(args: ServerArgs, model: str | None) -> Speculation | None:
    if (algorithm := args.speculative_algorithm) is None:
        return None
    path = None if args.speculative_draft_model_path == model else args.speculative_draft_model_path
    method = _METHODS.get(algorithm, algorithm.lower())
    steps = args.speculative_num_steps if args.speculative_eagle_topk == 1 else None
    chain = args.speculative_dspark_block_size or (steps if method.startswith("eagle") else None)
    usual = _DRAFT_TOKENS.get(algorithm, _USUAL_DRAFT_TOKENS)
    tokens = chain + 1 if chain else args.speculative_num_draft_tokens or usual
    return Speculation("mtp" if (method, path) == ("eagle", None) else method, tokens, path)
