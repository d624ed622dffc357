// Replaces MkDocs' own search, whose worker and request a page on disk may not use.
const results = document.getElementById("mkdocs-search-results");

function load(path) {
  return new Promise((done) => {
    document.body.append(Object.assign(document.createElement("script"), { src: `${base_url}/search/${path}`, onload: done }));
  });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function offerSearch() {
  await Promise.all([load("lunr.js"), load("search_index.js")]);
  // A page's entry repeats its sections.
  const sections = SEARCH_INDEX.docs.filter((section) => section.location.includes("#"));
  lunr.tokenizer.separator = /[^\p{L}\p{N}_]+/u;
  const index = lunr(function () {
    this.field("title", { boost: 10 });
    this.field("text");
    sections.forEach((section, id) => this.add({ ...section, id }, { boost: section.location.startsWith("api") ? 0.5 : 1 }));
  });
  const input = document.getElementById("mkdocs-search-query");
  const show = () => {
    const found = index.query((query) => query.term(lunr.tokenizer(input.value))).slice(0, 40);
    const articles = found.map(({ ref }) => {
      const { location, title, text } = sections[ref];
      const link = element("a", { href: `${base_url}/${location}` }, title);
      return element("article", {}, element("h3", {}, link), element("p", {}, text.slice(0, 200)));
    });
    results.replaceChildren(...(articles.length ? articles : [results.dataset.noResultsText]));
  };
  input.value = new URLSearchParams(location.search).get("q") ?? "";
  input.addEventListener("input", show);
  show();
}

if (results) offerSearch();
