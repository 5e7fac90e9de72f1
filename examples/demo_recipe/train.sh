#!/bin/sh
# Train the `demo` model on the corpus that make_corpus.py wrote: train.sh CORPUS OUTPUT
set -eu
export OMP_NUM_THREADS=1
# Without these, glibc gives every large tensor's pages back after each step.
export MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_THRESHOLD_=1000000000
exec python -m elmo_fast train "$1" "$2" --size demo --steps 5000 --checkpoint-every 250 \
    --batch-size 128 --unroll 20 --learning-rate 0.004 --dropout 0.05 --vocabulary-size 16000 \
    --seed 0 --device cpu --compute-type bfloat16
