"""What the reference says of each config key."""

MEANINGS = {
    "seed": "Fixes the initial weights and every episode",
    "train.objective": "Or `classes`. Validation and testing are on episodes either way",
    "data.name": (
        "A [benchmark](data.md), or [a path or `FILE.py:NAME`](own-data.md). Several, separated by "
        "commas, are mixed"
    ),
    "data.test": (
        "Held-out datasets to test on, in place of the test splits of `data.name`. All their classes "
        "count, unless they hold some out themselves"
    ),
    "data.image_size": "At least 16. By default the data's, or a pretrained network's",
    "task.ways": "Classes in an episode",
    "task.shots": "Support examples of each class",
    "task.queries": "Per class. An episode has at most 2,000 ways and 20,000 examples",
    "task.label_noise": (
        "The chance that a support example takes the target of one drawn at random from its task, in "
        "testing too"
    ),
    "task.variable": (
        "[Variable episodes](train.md#mixed-datasets-and-variable-episodes), in place of the keys above"
    ),
    "augment.crop": "Shift each training image by up to a tenth of its side",
    "augment.flip": "Mirror half of them",
    "augment.colour": "Scale brightness, contrast and saturation by 0.6 to 1.4",
    "model.backbone": "See [Backbones](backbones.md)",
    "model.blocks": "How many last blocks of a pretrained network or your own module adapt",
    "model.filters": "The backbone's width",
    "model.norm": "See [Normalisation](train.md#normalisation)",
    "model.pools": "How many of conv4's blocks, from the first, halve their maps",
    "model.mirror": "Add each support image's mirror image, in testing too",
    "model.dtype": "Or [`bfloat16`](speed.md#bfloat16)",
    "model.conv": "`tuned` or `plain`; `auto` is tuned on a CPU or a GPU, and plain elsewhere",
    "train.steps": "Of the outer loop",
    "train.tasks_per_batch": "Episodes in each step",
    "train.optimizer": "Or `sgd`, or `momentum`: SGD with a momentum of 0.9",
    "train.learning_rate": "At the start",
    "train.weight_decay": "Decoupled under `adam`",
    "train.decay": "Or `cosine` or `linear`",
    "train.halve_every": ("Under `halve`, the rate falls smoothly, by half in this many steps; 0 keeps it"),
    "train.checkpoint_every": "Each checkpoint is validated",
    "train.log_every": "Steps in each row of `metrics.jsonl`",
    "train.seeds": "Train this many seeds, from `seed` on, in one compiled program",
    "train.batching": "`vmap` or `loop` over tasks; `auto` loops on a CPU",
    "eval.tasks": "Test episodes",
    "eval.validation_tasks": "Episodes in each validation",
    "task.min_ways": "Of a variable episode",
    "task.max_ways": "Likewise",
    "task.max_support": "Its support examples in all",
    "task.max_queries": "Its queries per class, and never more than half of the smallest class",
    "pretrain.steps": (
        "The length of a first stage on classes, with Adam and cosine decay. `train.steps` bounds it too"
    ),
    "pretrain.learning_rate": "Of that stage",
    "pretrain.weight_decay": "Likewise",
    "pretrain.workdir": (
        "A run or shipped model whose best checkpoint takes the place of a first stage. Its training "
        "classes count as seen"
    ),
    "classes.batch": (
        "Examples in each of a step's `train.tasks_per_batch` batches. They are pairs from classes "
        "drawn uniformly"
    ),
    "classes.centred": (
        "The classifier sees features less their batch's mean, which with thousands of classes learns"
        " far sooner"
    ),
    "classes.cosine": "If above 0, logits are cosines times this",
    "classes.rotation": "The weight of telling how a copy of half the images was turned",
    "classes.clustering": "The weight of Unravelling's clustering penalty, computed on those pairs",
    "classes.hyperplane": "The weight of its hyperplane penalty",
    "classes.mixup": "The weight of manifold mixup. Not in the first stage",
    "classes.distil": (
        "The share of the loss that imitates the stage before, at temperature 4. The student starts anew"
    ),
    "train.backbone_rate": "If above 0, the backbone's own learning rate",
    "train.decay_steps": "Under those two, the rate reaches a hundredth after this many steps",
}
