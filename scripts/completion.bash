# Completes the flags of bench and bench-report, and the families, keys and values in --case.
# In zsh: autoload -U compinit bashcompinit && compinit && bashcompinit, then source this file.
# shellcheck shell=bash

_layerbench() {
  local line=${COMP_LINE:0:$COMP_POINT} command=() word kept
  word=${line##*[[:space:]]}
  [[ ${COMP_WORDS[0]} != *-report || $COMP_CWORD -lt 2 ]] || command=("${COMP_WORDS[1]}")
  COMPREPLY=()
  # Without an answer, the shell completes a file's name.
  [[ $word == -* || (${COMP_WORDS[0]} == *-report && $COMP_CWORD == 1) ]] || return 0
  # bash replaces only what follows the last = or :.
  if [[ -z ${ZSH_VERSION:-} ]]; then kept=${word%"${word##*["$COMP_WORDBREAKS"]}"}; fi
  while IFS= read -r line; do
    COMPREPLY+=("${line:${#kept}}")
  done < <("${COMP_WORDS[0]/#\~/$HOME}" "${command[@]}" "--complete=$word" 2>/dev/null)
  if [[ ${#COMPREPLY[@]} == 1 && ${COMPREPLY[0]} != *[=:/] && $word != --case=* ]]; then COMPREPLY[0]+=' '; fi
}

complete -o default -o nospace -F _layerbench layerbench layerbench-report bench bench-report
