"""`python -m seldet.training.ranker`"""

from .fitting import main

main()
