"""A checkpoint's whole network, with any adapter merged into it."""

from typing import Any

from numlib._base import NumlibError
from numlib.embeddings._checkpoint import Checkpoint, explained
from numlib.embeddings._tokens import load_tokenizer
from numlib.embeddings._weights import refuse_unmerged


def load_network(checkpoint: Checkpoint, **options: Any) -> Any:
    base = checkpoint.base
    # transformers would attach an adapter that it finds, but only if peft is installed, and without merging it.
    elsewhere = {"local_files_only": True} | ({"subfolder": "none"} if base.adapter else {})
    network, report = base.load(
        architecture(base), "weights", output_loading_info=True, adapter_kwargs=elsewhere, **options
    )
    refuse_unmerged(base.name, report["unexpected_keys"])
    if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):  # they would be random
        raise NumlibError(
            f"{base.name} lacks {len(missing)} weights of a {type(network).__name__}, such as {missing[0]}. "
            "Give a complete checkpoint, or load it with transformers and give the live model."
        )
    return _merged(network, checkpoint) if checkpoint.adapter else network


def architecture(checkpoint: Checkpoint) -> Any:
    """A causal language model, unless the checkpoint is of a kind that is not one. That is loaded as it was saved."""
    import transformers

    config = checkpoint.load(transformers.AutoConfig, "configuration")
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    saved = next(filter(None, (getattr(transformers, name, None) for name in config.architectures or ())), None)
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not (masked or config.is_encoder_decoder):
        return transformers.AutoModelForCausalLM
    return saved or transformers.AutoModel


def _merged(network: Any, checkpoint: Checkpoint) -> Any:
    import peft
    import torch

    with explained(checkpoint.name, checkpoint.commit):
        weights = checkpoint.fetch("adapter_model.safetensors") or checkpoint.fetch("adapter_model.bin")
    if weights is None:
        raise checkpoint.lacks("adapter_model.safetensors beside its adapter_config.json")
    if (tokens := len(load_tokenizer(checkpoint))) > network.get_input_embeddings().num_embeddings:
        network.resize_token_embeddings(tokens, mean_resizing=False)  # the adapter holds the new rows
    rows, head = network.get_input_embeddings().weight, network.get_output_embeddings()
    if tied := head is not None and head.weight is rows:  # merging into one of the two must not change the other
        head.weight = torch.nn.Parameter(rows.detach().clone())
    try:
        stored = peft.load_peft_weights(str(weights.parent), device="cpu")
        adapted = peft.PeftModel.from_pretrained(network, weights.parent, torch_device="cpu")
        if unused := peft.set_peft_model_state_dict(adapted, stored).unexpected_keys:
            raise ValueError(f"its base has no place for {unused[0]}")
        network = adapted.merge_and_unload()
    except Exception as error:  # peft has no error class of its own
        raise NumlibError(
            f"The adapter of {checkpoint.name} cannot be merged into {checkpoint.base.name}: {error}. "
            "numlib takes adapters that change weights, such as LoRA. Otherwise, give a merged checkpoint."
        ) from error
    rows, head = network.get_input_embeddings().weight, network.get_output_embeddings()
    if tied and torch.equal(rows, head.weight.to(rows.device)):
        head.weight = rows
    network.config.get_text_config().tie_word_embeddings = getattr(head, "weight", None) is rows
    vars(network).pop("peft_config", None)
    return network
