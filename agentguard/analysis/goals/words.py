"""Splitting text into words and clauses, in any script, and the words that say nothing of a goal.

ICU finds the word boundaries. It keeps vowel marks with their letters, and has dictionaries for
languages that are written without spaces, such as Chinese and Thai.
"""

from __future__ import annotations

import re

from icu4py.breakers import WordBreaker

# The full stop of "3.5" or "example.com" ends no clause, so Latin marks need a space after them.
_CLAUSE_END = re.compile(
    r"(?<=[.,;:!?])(?=\s)|(?<=[\n\u3001\u3002\uff01\uff0c\uff1b\uff1f\u060c\u061f\u0964])"
)


def word_set(text: str) -> frozenset[str]:
    """Return the words of a list that is written with spaces between them."""
    return frozenset(text.split())


CONNECTIVES = word_set(
    "a an the my our your their his her its some any all this that these those of to for from in "
    "on at by with about into as and or but if so than then since after before between because "
    "when while which who called titled named saying"
)
"""English words that need another word after them, and so cannot end a name."""

FUNCTION_WORDS = CONNECTIVES | word_set(
    "i me we us you it they them he she him there here am is are was were be been being do does "
    "did have has had can could will would should may might must i'm i'd i've i'll it's that's "
    "you're we're they're there's what why how where whether just also very really too please"
)

_COURTESIES = (
    # English, with the words of a bare "I need some help" and of "My user id is ...".
    "hi hello hey greetings good morning afternoon evening day thanks thank thx cheers much lot "
    "yes yeah yep yup no nope ok okay sure alright right fine great perfect awesome sounds oh um "
    "well bye goodbye nice appreciate sorry course correct go ahead proceed now today help assist "
    "assistance need like want hoping question name number id user zip code "
    # Spanish, Portuguese, French, Italian, German and Dutch.
    "hola buenos buenas días tardes noches gracias muchas por favor sí vale adiós perfecto "
    "olá oi bom boa dia tarde obrigado obrigada muito sim não tchau "
    "bonjour bonsoir salut merci beaucoup oui non d'accord au revoir parfait s'il vous plaît "
    "ciao buongiorno buonasera grazie mille sì va bene arrivederci "
    "hallo guten tag morgen abend danke vielen dank schön bitte ja nein tschüss auf wiedersehen "
    "alles klar bedankt nee doei "
    # Russian, Turkish, Arabic, Hebrew and Hindi.
    "привет здравствуйте добрый день спасибо большое пожалуйста да нет хорошо до свидания "
    "merhaba teşekkürler teşekkür ederim evet hay\u0131r tamam lütfen "
    "مرحبا مرحبًا أهلا السلام عليكم شكرا شكرًا شكراً جزيلا لك نعم لا حسنا حسنًا مع السلامة "
    "שלום תודה רבה כן לא בסדר नमस्ते धन्यवाद शुक्रिया हाँ हां नहीं ठीक है जी कृपया "
    # Chinese, Japanese, Korean and Thai.
    "你好 您好 好的 谢谢 謝謝 谢谢你 感谢 收到 明白了 知道了 再见 再見 是的 嗯 没有了 "
    "こんにちは ありがとうございます ありがとうございました はい いいえ わかりました さようなら "
    "안녕하세요 감사합니다 고맙습니다 네 아니요 알겠습니다 สวัสดี ขอบคุณ ครับ ค่ะ"
)
_ENGLISH = word_set(
    "the a my me i i'm i'd you your for of and to with from on at what how can please it is need"
)


def segments(text: str) -> list[str]:
    """Split text at word boundaries. Spaces and marks are kept, so the parts add up to the text."""
    return list(WordBreaker(text, ""))


def is_word(segment: str) -> bool:
    """Whether a segment is a word or a number, and not a space, a mark or an emoji."""
    return segment[:1].isalnum()


def words(text: str) -> list[str]:
    """Return the words of a text in lower case."""
    return list(filter(is_word, segments(text.lower())))


def clauses(text: str) -> list[str]:
    """Split text after each comma, sentence or line. The parts add up to the text."""
    return _CLAUSE_END.split(text)


def reads_as_english(said: list[str]) -> bool:
    """Whether these lower-case words have one of English's commonest, which German lacks.

    Other languages may pass as well. German is the one that gives every noun a capital.
    """
    return not _ENGLISH.isdisjoint(said)


EMPTY_WORDS = (FUNCTION_WORDS - word_set("what why how where when who which")) | set(
    words(_COURTESIES)
)
"""A clause that has only these words, such as "Thank you very much", makes no request."""
