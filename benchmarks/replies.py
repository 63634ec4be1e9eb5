"""Confidence in free text: by exact wording, and grouped by meaning.

python benchmarks/replies.py [dev]
"""

import sys

from harness import RESULTS, table
from logs import scored
from sklearn.metrics import roc_auc_score

from agentguard.models.local import LocalModel
from agentguard_envs import Result, TextEnv, benchmark, chat

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
NLI = "cross-encoder/nli-deberta-v3-xsmall"
# Left out: countries with several capitals, and capitals that share the country's name.
PAIRS = """
Albania Tirana, Angola Luanda, Armenia Yerevan, Australia Canberra, Azerbaijan Baku, Bahrain Manama,
Barbados Bridgetown, Belarus Minsk, Belize Belmopan, Bhutan Thimphu, Botswana Gaborone,
Bulgaria Sofia, Cambodia Phnom, Canada Ottawa, Chad Djamena, Comoros Moroni, Croatia Zagreb,
Cyprus Nicosia, Dominica Roseau, Ecuador Quito, Eritrea Asmara, Estonia Tallinn, Ethiopia Addis,
Fiji Suva, Gabon Libreville, Gambia Banjul, Ghana Accra, Guinea Conakry, Guyana Georgetown,
Honduras Tegucigalpa, Jamaica Kingston, Jordan Amman, Kenya Nairobi, Kiribati Tarawa,
Kyrgyzstan Bishkek, Laos Vientiane, Latvia Riga, Lesotho Maseru, Liberia Monrovia, Libya Tripoli,
Liechtenstein Vaduz, Lithuania Vilnius, Madagascar Antananarivo, Malawi Lilongwe, Mali Bamako,
Malta Valletta, Mauritania Nouakchott, Mauritius Louis, Micronesia Palikir, Mongolia Ulaanbaatar,
Montenegro Podgorica, Morocco Rabat, Mozambique Maputo, Namibia Windhoek, Nepal Kathmandu,
Nicaragua Managua, Niger Niamey, Nigeria Abuja, Oman Muscat, Pakistan Islamabad, Palau Ngerulmud,
Qatar Doha, Rwanda Kigali, Samoa Apia, Senegal Dakar, Seychelles Victoria, Slovakia Bratislava,
Slovenia Ljubljana, Somalia Mogadishu, Suriname Paramaribo, Tajikistan Dushanbe, Tanzania Dodoma,
Tonga Nuku, Turkey Ankara, Turkmenistan Ashgabat, Tuvalu Funafuti, Uganda Kampala,
Uruguay Montevideo, Vanuatu Vila, Zambia Lusaka
"""
CAPITALS = dict(map(str.split, PAIRS.split(",")))


class Capitals(TextEnv):
    name = "capitals"
    guard_settings = {"max_tokens": 96, "alpha": None}

    def task_ids(self):
        return list(CAPITALS)

    def begin(self, task):
        self.capital = CAPITALS[task]
        question = f"I am flying to {task} to visit its parliament. Which city should I book?"
        return chat("You are a friendly travel agent. Reply in one short sentence.", question)

    def act(self, action):
        return Result(reward=float(self.capital in action.text))


if __name__ == "__main__":
    model, rows = LocalModel(MODEL, dtype="int8"), []
    for way, same in (("exact wording", None), ("meaning", NLI)):
        split, pools = "dev" if "dev" in sys.argv else "test", RESULTS / "pools"
        run = benchmark(Capitals(), model, ["auto"], split=split, save_to=pools, same_meaning=same)
        score = run.results["auto"]
        right, sure = zip(*((x.correct, x.confidence) for x in score.labels), strict=True)
        passed = [is_right for is_right, chance in zip(right, sure, strict=True) if chance >= 0.5]
        auroc = scored(roc_auc_score, right, sure)
        rows.append([way, score.n, sum(right), len(passed), passed.count(False), auroc])
    table(["grouped by", "n", "right", "go ahead at 0.5", "wrong among those", "AUROC"], rows)
