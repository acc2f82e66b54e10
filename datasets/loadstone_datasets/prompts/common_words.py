"""Lists English words that usual tokenizers read as one token, for prompts that are made without a tokenizer."""

_WORDS = """
about above account act action active actual add address after again against age agent air all allow almost alone
along also always among amount and angle animal another answer any apple area arm around art article ask author auto
available average away baby back bad bag balance ball band bank bar base basic bath beat because bed before begin
being below best better between big bill birth bit black block blood blue board boat body bone book border born both
bottom box boy brain brand bread break bright broad brown budget build building burn bus business but button buy call
called camera camp can cap capital car card care case cast cat catch cause cell center central century certain chain
chair change channel chapter character charge chart check chief child children choice church city civil claim class
clean clear click client climate close cloud club code coin cold color come coming command comment common community
company complete complex computer condition connect consider contact content context continue control cook cool copy
core corn correct cost could count country course court cover craft create credit cross culture cup current custom cut
cycle daily dark data date day dead deal deep default degree demand description design detail develop development
device did different digital direct direction distance doctor document does dog doing done door double down draft draw
dream drive driver drop dry during each early earth easy economic edge edit editor education effect effective eight
either electric element else empty end energy engine enough enter entry environment equal error even event ever every
evidence example except exist expected extra eye face fact factor fair faith fall family far farm fashion fast father
feature feed feel feet few field figure file fill film final financial find fine fire first fish fit five fix flag
flat flight floor flow fly focus folder follow food foot for force foreign form format former forward found four frame
free fresh friend from front fruit fuel full fun function fund future gain game gas gate general get girl give given
glass global goal going gold good government grade grain grand great green ground group grow growing growth guard
guide had hair half hall hand handle happy hard has have having head health heart heat heavy height held help her here
hidden high hill him his history hit hold hole home horse host hot hour house how human image impact import important
include income index information initial inner input inside instead interest internal into issue item its job join
journal jump just keep key kind know knowledge known lab label lake land language large last late later launch law
layer lead leader learn learning leave left leg legal length less let letter level life lift light like likely limit
line link list little live living load local location lock log long look looking loop loss lost lot love low lower
machine made magic mail main major make making man manager many map mark market mass master match material matter
maybe meal mean media medical medium member memory menu message metal method middle might mile million mind mine
minute miss mission mix mobile mode model modern money monitor month more most mother motion mouse mouth move movie
moving much music must name nation national natural nature near need negative net network never new news next night
normal north not note nothing now number object off offer office official often oil old once one online only open
operation option order organ origin original other our out output outside over own owner pack package page paid pair
panel paper parent park part party pass past patch path patient pattern pay peace pen people perfect performance
perhaps period person personal phase phone photo physical pick picture piece pin pipe place plain plan plane planet
plant plate platform play player please plot plus point policy political pool poor pop popular population port
position positive post pot power practice present press pressure pretty price primary prime print private probably
problem process product production professional profile profit program progress project property public pull pure
purpose push put quality quarter question quick quiet quite race radio rain raise random range rank rate rather raw
reach read reader reading ready real really reason record red reference region regular related release remember remote
remove rent repair repeat reply report request research resource response rest result return review rich ride right
risk river road rock role roll room root round route rule run running safe safety said sale same sample save say scale
scene school science score screen script sea search season second secret section sector security see seen select self
sell send sense sent series server service session set setting seven shape share sharp she sheet shift ship shop short
shot should show side sight sign similar simple since sing single site six size skill skin sky sleep slow small smart
social soft software solid some something sometimes son song soon sort sound source south space special specific
speech speed spin split spot spring stack staff stage stand standard star start state statement station status stay
step stick still stock stop storage store storm story stream street strength stress string strong student study style
subject success such sum sun super support surface sweet switch system table take talk tall tank target task tax team
technical technology tell term test text than thank that the their them theme then there these they thing think third
this those though thought thread three through tie time tip title today together tone too tool top topic total touch
town track trade traditional train training transfer travel treatment tree trial trip true trust truth try tube turn
two type under union unique unit until update upon urban use used user using usually valid value version very video
view visible vision visual voice volume vote wait wake walk wall want warm was watch water way wear weather web week
weight well went were west what wheel when where whether which while white who why wide wife wild will win wind window
wine winter with within without woman women wood word work working world worth would write writing written wrong yard
year yellow yes yet you young your zero zone
"""
COMMON_WORDS = tuple(_WORDS.split())
