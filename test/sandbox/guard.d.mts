/** Every name and address that this process was refused, in order. */
export const refused: readonly string[];
export function isLoopback(host: string): boolean;
