/** One protocol buffer message, read by field number. An absent field has proto3's default. */
export class Message {
  readonly #fields: [field: number, value: bigint | Buffer][] = [];
  readonly #bytes: Buffer;
  #offset = 0;

  /** Throws a `RangeError` on bytes that are no message. */
  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    while (this.#offset < bytes.length) {
      const tag = Number(this.#varint());
      this.#fields.push([tag >>> 3, this.#value(tag & 7)]);
    }
  }

  integer(field: number): bigint {
    return this.#values(field).findLast((value) => typeof value === 'bigint') ?? 0n;
  }

  text(field: number): string {
    return this.texts(field).at(-1) ?? '';
  }

  texts(field: number): string[] {
    return this.#values(field).flatMap((value) => (typeof value === 'bigint' ? [] : value.toString()));
  }

  messages(field: number): Message[] {
    return this.#values(field).flatMap((value) => (typeof value === 'bigint' ? [] : new Message(value)));
  }

  #values(field: number): (bigint | Buffer)[] {
    return this.#fields.filter(([number]) => number === field).map(([, value]) => value);
  }

  #value(wireType: number): bigint | Buffer {
    if (wireType === 0) return this.#varint();
    if (wireType === 1) return this.#take(8).readBigUInt64LE();
    if (wireType === 2) return this.#take(Number(this.#varint()));
    if (wireType === 5) return BigInt(this.#take(4).readUInt32LE());
    throw new RangeError('unknown wire type');
  }

  #varint(): bigint {
    let value = 0n;
    for (let shift = 0n; shift < 64n; shift += 7n) {
      const byte = this.#take(1).readUInt8();
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw new RangeError('integer too long');
  }

  #take(length: number): Buffer {
    if (length > this.#bytes.length - this.#offset) throw new RangeError('message cut short');
    return this.#bytes.subarray(this.#offset, (this.#offset += length));
  }
}
