"""A character n-gram model of a corpus's words, which completes the ending of a word that it has never seen."""

from collections import Counter, defaultdict

HISTORY_LENGTH = 4
SMOOTHING_WEIGHT = 2
MIN_WORD_COUNT = 200
"""With fewer words, the completions are mostly nonsense."""
MIN_COMPLETION_PROBABILITY = 0.02
UNSEEN_LETTER_PROBABILITY = 1e-4
BOUNDARY = "\n"


class LetterModel:
    """Predicts each letter from those before it, with Witten-Bell smoothing."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add_word(self, word: str) -> None:
        """Learn `word`, unless it is known."""
        if word not in self._words:
            self._words.add(word)
            padded_word = BOUNDARY + word + BOUNDARY
            for end in range(1, len(padded_word)):
                for start in range(max(0, end - HISTORY_LENGTH), end + 1):
                    self._counts[padded_word[start:end]][padded_word[end]] += 1

    def complete_word(self, prefix: str) -> dict[str, float]:
        """Return the likely words that extend `prefix`, each with its probability among all words."""
        if len(self._words) < MIN_WORD_COUNT:
            return {}
        prefix_probability = 1.0
        for index, letter in enumerate(prefix):
            prefix_probability *= self._predict_letter(prefix[:index]).get(letter, UNSEEN_LETTER_PROBABILITY)
        completions = {}
        stack = [(prefix, 1.0)]
        while stack:
            word, probability = stack.pop()
            for letter, letter_probability in self._predict_letter(word).items():
                if probability * letter_probability < MIN_COMPLETION_PROBABILITY:
                    continue
                if letter != BOUNDARY:
                    stack.append((word + letter, probability * letter_probability))
                elif word != prefix:
                    completions[word] = prefix_probability * probability * letter_probability
        return completions

    def _predict_letter(self, prefix: str) -> dict[str, float]:
        history = (BOUNDARY + prefix)[-HISTORY_LENGTH:]
        total = self._counts[""].total()
        probabilities = {letter: count / total for letter, count in self._counts[""].items()}
        for start in reversed(range(len(history))):
            if counts := self._counts.get(history[start:]):
                prior_count = SMOOTHING_WEIGHT * len(counts)
                total = counts.total() + prior_count
                probabilities = {
                    letter: (counts.get(letter, 0) + prior_count * probability) / total
                    for letter, probability in probabilities.items()
                }
        return probabilities
