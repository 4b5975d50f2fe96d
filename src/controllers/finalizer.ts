import { FINALIZER } from '../api/names.ts';
import type { BareObject } from '../kube/core.ts';

export function hasFinalizer({ metadata }: BareObject): boolean {
  return metadata.finalizers?.includes(FINALIZER) ?? false;
}
