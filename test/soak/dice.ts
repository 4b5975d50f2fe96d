import { createHash } from 'node:crypto';

/** Choices that follow from a seed alone. */
export class Dice {
  readonly #seed: string;
  #throws = 0;

  constructor(seed: string) {
    this.#seed = seed;
  }

  /** Dice of its own for something that runs beside others, so that timing cannot change what it throws. */
  fork(): Dice {
    return new Dice(`${this.#seed}/${this.#throws++}`);
  }

  /** A whole number, both ends included. */
  between(least: number, most: number): number {
    const hash = createHash('sha256')
      .update(`${this.#seed} ${this.#throws++}`)
      .digest();
    return least + (hash.readUInt32BE() % (most - least + 1));
  }

  pick<T>(choices: readonly T[]): T {
    const choice = choices[this.between(0, choices.length - 1)];
    if (choice === undefined) throw new Error('There is nothing to pick from.');
    return choice;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const drawn = items.map((item) => ({ item, place: this.between(0, 2 ** 31) }));
    return drawn.toSorted((a, b) => a.place - b.place).map(({ item }) => item);
  }
}
