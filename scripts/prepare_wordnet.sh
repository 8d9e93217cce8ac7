#!/usr/bin/env bash
# Writes train.csv and valid.csv to a folder (default: data/wordnet), from Princeton WordNet 3.0.
# A row is a gloss and its lexicographer file. Every tenth row is held out.
set -euo pipefail

target=${1:-data/wordnet}
source=${WORDNET_DIR:-/usr/share/wordnet}
if [[ ! -f $source/data.noun ]]; then
  echo "$source/data.noun is missing. Install wordnet-base, or set WORDNET_DIR." >&2
  exit 2
fi

# In the order of their numbers, as lexnames(5WN) lists them.
categories=(adj.{all,pert} adv.all
  noun.{Tops,act,animal,artifact,attribute,body,cognition,communication,event,feeling,food,group}
  noun.{location,motive,object,person,phenomenon,plant,possession,process,quantity,relation,shape}
  noun.{state,substance,time}
  verb.{body,change,cognition,communication,competition,consumption,contact,creation,emotion}
  verb.{motion,perception,possession,social,stative,weather} adj.ppl)

mkdir -p "$target"
cat "$source"/data.{noun,verb,adj,adv} | TARGET=$target awk -v categories="${categories[*]}" '
  BEGIN {
    split(categories, name)
    train = ENVIRON["TARGET"] "/train.csv"
    valid = ENVIRON["TARGET"] "/valid.csv"
    print "category,gloss" > train
    print "category,gloss" > valid
  }
  /^[0-9]/ {
    gloss = substr($0, index($0, "|") + 2)
    sub(/ +$/, "", gloss)
    gsub(/"/, "\"\"", gloss)
    print name[$2 + 1] ",\"" gloss "\"" > (++rows % 10 == 0 ? valid : train)
  }'
