#!/usr/bin/env bash
# Ablation study of the default preset: bash benchmarks/ablation.sh DATASET [OPTIONS]
# Trains on `train` and evaluates on `val`. Each run omits one more entry of `ablation_options`.
set -euo pipefail
dataset=$1
shift
model_path=$(mktemp -d)/model.h5
trap 'rm -r "$(dirname "$model_path")"' EXIT

ablation_options=(
    "--descriptors sift,opponent,rgb --cell 4 --no-root"
    "--proposals fast"
    "--no-mirror"
    "--no-context --no-second-scale"
    "--no-fisher --calibration-images 20" # with one margin, calibration cannot change a class's ranking
    "--no-rescore"
    "--stages words,fisher,word-typicality"
    ""
)
for index in "${!ablation_options[@]}"; do
    echo "${ablation_options[*]:index}"
    # shellcheck disable=SC2068
    seldet train "$dataset" --split train -o "$model_path" --quiet ${ablation_options[@]:index} "$@"
    seldet evaluate "$dataset" "$model_path" --split val --quiet "$@" | grep mAP
done
