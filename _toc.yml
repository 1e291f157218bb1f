format: jb-book
root: book/index
parts:
  - caption: Try it
    chapters:
      - file: book/reference/ask
      - file: book/reference/explorer
  - caption: The story
    chapters:
      - file: book/embeddings
      - file: book/fourier
      - file: book/probes
      - file: book/arithmetic
      - file: book/neurons
      - file: book/slide_rule
      - file: book/intervention
      - file: book/adeles
      - file: book/aoe_experiments
  - caption: Going further
    chapters:
      - file: book/extrapolation
      - file: book/attribution
      - file: book/layers
      - file: book/decimals
      - file: book/repair
      - file: book/deployment
      - file: book/training
      - file: book/atlas
      - file: book/replication
  - caption: Hands on
    chapters:
      - file: book/question
      - file: book/explore
  - caption: "Manual: run the book"
    chapters:
      - file: book/reference/running
      - file: book/reference/gpu
      - file: book/reference/sweeps
      - file: book/reference/chapters
      - file: book/reference/publishing
  - caption: "Manual: test a model"
    chapters:
      - file: book/reference/report
      - file: book/reference/served
      - file: book/reference/scoring
      - file: book/reference/repair
  - caption: "Manual: look inside a model"
    chapters:
      - file: book/reference/probing
      - file: book/reference/engine
      - file: book/reference/circuits
      - file: book/reference/training
  - caption: "Manual: use a number code"
    chapters:
      - file: book/reference/codes
      - file: book/reference/datasets
  - caption: "Manual: teach"
    chapters:
      - file: book/reference/workshop
  - caption: Reference
    chapters:
      - file: book/reference/inputs
      - file: book/reference/methods
      - file: book/reference/performance
      - file: book/reference/api
      - file: book/reference/glossary
      - file: book/reference/bibliography
