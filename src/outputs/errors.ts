export type OutputReason =
  | 'SecretConflict'
  | 'ServiceAccountConflict'
  | 'NotPermitted'
  | 'NamespaceNotFound'
  | 'RoleNotFound'
  | 'Forbidden'
  | 'TokenRejected'
  | 'CredentialExpired'
  | 'WriteFailed'
  /** No fault of the output's: it waits for something that another condition speaks of. */
  | 'Pending';

/** Why one output is not as it should be. The message goes into the status. */
export class OutputError extends Error {
  override readonly name = 'OutputError';
  readonly reason: OutputReason;

  constructor(reason: OutputReason, message: string) {
    super(message);
    this.reason = reason;
  }
}
