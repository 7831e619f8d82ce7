"""A character transformer learns a made-up language: AdamW, Muon and schedule-free AdamW race."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gdlab as gd

STEPS, WARMUP, BATCH = 300, 20, 16
LENGTH, WIDTH, HEADS, LAYERS = 32, 32, 4, 2
RATES = [0.005, 0.015, 0.045, 0.135]
NOUNS = ["ball", "step", "slope", "valley", "saddle", "rate", "ridge", "curve"]
VERBS = ["follow", "find", "climb", "meet", "bend", "avoid"]
ADJECTIVES = ["steep", "flat", "noisy", "small", "narrow", "heavy"]

random = np.random.default_rng(0)


def sentence():
    """Its verb agrees with its subject, several characters back."""
    (subject, thing), verb = random.choice(NOUNS, 2), random.choice(VERBS)
    subject = f"{random.choice(ADJECTIVES)} {subject}"
    opening = f"one {subject} {verb}s" if random.random() < 0.5 else f"two {subject}s {verb}"
    return f"{opening} the {thing}. "


text = "".join(sentence() for _ in range(2000))
alphabet, codes = np.unique(list(text), return_inverse=True)
rows = codes[: len(codes) // (LENGTH + 1) * (LENGTH + 1)].reshape(-1, LENGTH + 1).astype(np.int32)


def init(key):
    keys = iter(jax.random.split(key, 3 + 4 * LAYERS))

    def matrix(inputs, outputs):
        return jax.random.normal(next(keys), (inputs, outputs), jnp.float32) / inputs**0.5

    def block():
        attention = {"qkv": matrix(WIDTH, 3 * WIDTH), "mix": matrix(WIDTH, WIDTH)}
        return attention | {"up": matrix(WIDTH, 2 * WIDTH), "down": matrix(2 * WIDTH, WIDTH)}

    return {
        "characters": matrix(len(alphabet), WIDTH),
        "positions": matrix(LENGTH, WIDTH),
        "blocks": [block() for _ in range(LAYERS)],
        "head": matrix(WIDTH, len(alphabet)),
    }


def logits(params, characters):
    hidden = params["characters"][characters] + params["positions"]
    for block in params["blocks"]:
        heads = (jax.nn.standardize(hidden) @ block["qkv"]).reshape(
            -1, LENGTH, 3 * HEADS, WIDTH // HEADS
        )
        attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
        hidden += attended.reshape(hidden.shape) @ block["mix"]
        hidden += jax.nn.relu(jax.nn.standardize(hidden) @ block["up"]) @ block["down"]
    return jax.nn.standardize(hidden) @ params["head"]


def loss(params, rows):
    scores, following = logits(params, rows[:, :-1]), rows[:, 1:]
    surprise = optax.softmax_cross_entropy_with_integer_labels(scores, following)
    return surprise.mean(), {"accuracy": jnp.mean(scores.argmax(-1) == following)}


def continued(params, written, count):
    step = jax.jit(lambda params, window: logits(params, window[None])[0, -1])
    for key in jax.random.split(jax.random.key(0), count):
        written = np.append(
            written, jax.random.categorical(key, 2 * step(params, written[-LENGTH:]))
        )
    return "".join(alphabet[written])


problem = gd.Problem(loss, init, rows[128:], validation=rows[:128], name="character transformer")
cosine = optax.warmup_cosine_decay_schedule(0.0, 1.0, WARMUP, STEPS)
rivals = {
    "AdamW": gd.AdamW(RATES, lr_scale=cosine),
    "Muon": gd.from_optax(optax.contrib.muon, learning_rate=RATES, lr_scale=cosine),
    "schedule-free": gd.from_optax(
        optax.contrib.schedule_free_adamw, learning_rate=RATES, warmup_steps=WARMUP
    ),
}
print(f"{problem}\n\nValidation loss after {STEPS} steps, at the rates {RATES}:")
for name, optimizer in rivals.items():
    losses = gd.sweep(problem, optimizer, steps=STEPS, batch_size=BATCH).table["validation_loss"]
    rivals[name] = optimizer.replace(lr=RATES[losses.idxmin()])
    print(f"  {name:14}", *(f"{value:6.3f}" for value in losses), flush=True)

race = gd.compare(problem, rivals, seeds=[1, 2, 3], steps=STEPS, batch_size=BATCH, record_every=20)
print(f"\n{race}\n")

Path("results").mkdir(exist_ok=True)
race.save_plot("results/transformer.png", logy=True)
race.save("results/transformer.gdlab")
winner = gd.load("results/transformer.gdlab").sweeps[race.winners[0]].best
print(f"A winner, loaded from its file, writes:\n  {continued(winner.x, rows[0, :LENGTH], 160)}")
