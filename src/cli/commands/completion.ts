import { print } from '../terminal.ts';

// Each script hands the words so far to `mooring __complete`, and gets one candidate a line and then a directive.
// A candidate comes from a server, so no script lets its shell expand one.
const SCRIPTS = {
  bash: `_mooring() {
  local line=\${COMP_LINE:0:COMP_POINT} words word flag candidate
  # COMP_WORDS is split at ":" and "=", which contexts and flags hold.
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  word=\${words[\${#words[@]}-1]}
  [[ $word == --*=* ]] && flag=\${word%%=*}=
  COMPREPLY=()
  while IFS= read -r candidate; do
    case $candidate in
      :0) compopt -o default 2>/dev/null ;;
      :4) ;;
      # $2 is the part of the word that bash will replace.
      *) candidate=$flag$candidate
         COMPREPLY+=("$(printf %q "\${candidate:\${#word}-\${#2}}")") ;;
    esac
  done < <(mooring __complete "\${words[@]:1}" 2>/dev/null)
}
complete -F _mooring mooring`,

  zsh: `#compdef mooring
_mooring() {
  local -a lines
  lines=("\${(@f)$(mooring __complete "\${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
  compset -P 1 '--*='
  if [[ $lines[-1] == :0 ]]; then
    _files
  else
    compadd -- "\${(@)lines[1,-2]}"
  fi
}
if [[ $funcstack[1] == _mooring ]]; then _mooring; else compdef _mooring mooring; fi`,

  fish: `function __mooring_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -e words[1]
    set -l lines (mooring __complete $words "$word" 2>/dev/null)
    if test "$lines[-1]" = :0
        __fish_complete_path "$word"
    else
        set -e lines[-1]
        set -l flag (string match -r -- '^--[^=]*=' "$word")
        string join \\n -- "$flag"$lines
    end
end
complete -c mooring -f -a '(__mooring_complete)'`,

  kubectl: `#!/bin/sh
# Save this as kubectl_complete-mooring on your PATH, and make it executable.
exec kubectl-mooring __complete "$@"`,
};

export function completion(shell: keyof typeof SCRIPTS): void {
  print([SCRIPTS[shell]]);
}
